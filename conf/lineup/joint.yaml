# @package _global_
# Every role has its own adapter, and all learn together. Another environment's roles take the same keys.
lineup:
  name: joint
roles:
  support: &trained
    kind: trained  # or frozen, scripted, api
    model: null
    adapter: null
    player: expert
    api: {base_url: null, model: null, api_key_env: []}
    trains: [0.0, 1.0]
    learning_rate: null
    lora_rank: null
    temperature: null
    optional: true
  supervisor: *trained
  manager: *trained
