defaults: [llm, _self_]
base_url: https://api.openai.com/v1
model: gpt-4o-mini
api_key_env: [OPENAI_API_KEY]
