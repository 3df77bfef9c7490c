_target_: marl_support.envs.support.SupportEnv
turn_order: ${turn_order}
judge: ${judge}
customer: ${customer}
domain: shop  # or airline, or a domain file of your own
randomize_rules: false  # draw the rules anew for each scenario and print them
# Also: easy, medium, hard and nightmare, where support works alone.
tasks: [hierarchy_easy, hierarchy_medium, hierarchy_hard]
weights: null  # one for each task; null is an equal mix
curriculum: false  # add the tasks in the order listed as training goes on
drift_kinds: null  # any of the domain's kinds, such as rule_change or portal_down; null allows all
held_out_drift: []  # kinds that occur in evaluation only
drift_chance: null  # the fraction of scenarios with drift; null keeps each task's own
handbook: false  # write the rules into every prompt, for models that were not trained on them
policy: null  # a YAML file of limits, windows and drift events
tickets: null  # a CSV, Excel or JSON file of real customer messages
category_map: null  # that file's categories, each with one of the domain's families
column_map: null  # that file's own column names, such as {text: Description, category: Type}
