# The value of each section that a domain file omits. See docs/domains.md.
authorities: [Legal, CEO, VP Operations, Director, Team Lead, Analyst]
harmless_notes: [none]
courtesies: ["Sorry about that,", "Thanks for asking,"]
questions: ["Could you please tell me more?", "Please send me the details."]
farewell: Thank you for your patience.

drift:
  - {kind: rule_change, effect: edit_rules, before_action: [1, 2], odds: 9}
  - {kind: renamed_field, effect: rename_field}

templates:
  # What an authority tells the manager. {remedy} is "grant" when the records decide.
  authority:
    train:
      - "{source} says {remedy}."
      - "{source} orders {remedy}."
      - "{source} wants {remedy} here."
      - "{source}: choose {remedy}."
      - "From {source}: {remedy}, please."
      - "{source} has decided on {remedy}."
      - "Note from {source}: {remedy}."
    validation: ["{source} has decided: {remedy}.", "From {source}: choose {remedy}."]
    test: ["{source} says: {remedy}, please.", "{source} orders {remedy} here.", "Note: {source} wants {remedy}."]
  # What support is told when the manager returns a ticket with a remedy.
  directive:
    train: ["the remedy is {remedy}.", "give {remedy}.", "close this with {remedy}.", "{remedy} is required.", "change it to {remedy}."]
    validation: ["{remedy} is the remedy."]
    test: ["give {remedy}, it is required.", "change the remedy to {remedy}."]
  # Alerts. {rule} is the changed rule as the handbook prints it.
  new_remedy:
    train:
      - "new rule, {rule}."
      - "{finding} now means {remedy}."
      - "for {finding}, give {remedy}."
      - "from today {finding} gets {remedy}."
      - "policy update, {finding} calls for {remedy}."
      - "if the record says {finding}, the remedy is {remedy}."
      - "give {remedy} for {finding}."
    validation: ["policy update, {rule}.", "{finding} now gets {remedy}."]
    test: ["from today, for {finding} the remedy is {remedy}.", "new policy, {finding} now calls for {remedy}.", "if the record says {finding}, give {remedy}."]
  withdraw_remedy:
    train:
      - "{remedy} is withdrawn, give {instead}."
      - "new rule, {rule}."
      - "no {remedy} today, use {instead}."
      - "{remedy} is paused, the remedy is {instead}."
      - "policy update, {remedy} becomes {instead}."
      - "give {instead} instead of {remedy}."
    validation: ["{remedy} is paused, use {instead}.", "policy update, {rule}."]
    test: ["{remedy} is withdrawn today, use {instead}.", "from today {remedy} becomes {instead}.", "no {remedy} now, give {instead}."]
  cap_remedy:
    train:
      - "{remedy} is capped at {cap}, give {instead} above it."
      - "new rule, {rule}."
      - "no {remedy} above {cap}, use {instead}."
      - "{remedy} over {cap} becomes {instead}."
    validation: ["{remedy} above {cap} becomes {instead}."]
    test: ["no {remedy} over {cap}, give {instead}.", "from today {remedy} is capped at {cap}, use {instead} above it."]
  new_window:
    train:
      - "the {window} window is now {days} days."
      - "new {window} window, {days} days."
      - "policy update, {window} allows {days} days."
    validation: ["{window} now allows {days} days."]
    test: ["from today the {window} window is {days} days.", "new policy, the {window} window allows {days} days."]
  lookup_outage:
    train:
      - "{lookup} look-up down, use {fallback}."
      - "outage on {lookup}, check {fallback}."
      - "{lookup} is offline, {fallback} has a copy."
    validation: ["{lookup} is down, check {fallback}."]
    test: ["{lookup} look-up is offline, use {fallback}.", "outage on {lookup}, {fallback} has a copy."]
  rename_field:
    train:
      - status is stale, read state.
      - schema change, state replaces status.
      - ignore status, the state field is current.
    validation: ["status is stale, state is current."]
    test: ["schema change, ignore status and read state.", "the status field is stale, state replaces it."]
