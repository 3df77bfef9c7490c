# Any OpenAI-compatible server. The presets openai, nim and local set base_url and model.
kind: llm
base_url: ???
model: ???
api_key_env: []  # names of variables that hold keys, in failover order
temperature: 0.0  # null sends none, for reasoning models
max_tokens: 512  # includes reasoning tokens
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
cache_dir: runs/llm_cache  # null disables the cache
