defaults: [llm, _self_]
base_url: http://127.0.0.1:8080/v1
model: local
concurrency: 2
timeout: 300
cache_dir: null  # a local server may load other weights under the same name
