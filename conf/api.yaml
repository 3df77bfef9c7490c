# The OpenAI-compatible model that plays a role.
api:
  base_url: null
  model: null  # `team` for a server started by `marl-support serve team=RUN`
  trained: null  # true sends the grammar and no system prompt; null infers it from model
  api_key_env: []  # names of variables that hold keys, in failover order
  temperature: auto  # for sampling: 1.0, or a trained team's own; null sends none
  max_tokens: auto  # 512, or a trained team's own
  max_tokens_parameter: max_completion_tokens  # or max_tokens, for older servers
  reasoning_effort: null
  merge_system_message: false  # true for chat templates with no system role
  extra_body: {}
  extra_headers: {}
  extra_query: {}
  structured_output: json_schema  # or json_object, none
  concurrency: 8
  timeout: 60
  retries: 3
  backoff: 0.5
  max_consecutive_failures: 20
  cache_dir: null
