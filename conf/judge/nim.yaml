defaults: [llm, _self_]
base_url: https://integrate.api.nvidia.com/v1
model: meta/llama-3.3-70b-instruct
api_key_env: [NVIDIA_API_KEY, NVIDIA_API_KEY_2, NVIDIA_API_KEY_3]
concurrency: 4
max_tokens_parameter: max_tokens
