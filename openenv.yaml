spec_version: 1
name: marl-support
version: 0.2.0
description: >
  A support agent, a supervisor and a manager settle generated tickets while the policy drifts.
  Start the server with `marl-support serve`.
type: space
runtime: fastapi
port: 7860

tasks:
  - {name: easy, max_steps: 5, description: Support alone settles a billing ticket.}
  - {name: medium, max_steps: 8, description: Support alone must ask before it can settle an account ticket.}
  - {name: hard, max_steps: 10, description: Support alone settles a critical ticket or hands it over.}
  - {name: nightmare, max_steps: 12, description: Support alone settles two issues in order of urgency.}
  - {name: hierarchy_easy, max_steps: 8, description: The supervisor reviews a billing draft against risk notes.}
  - {name: hierarchy_medium, max_steps: 12, description: The supervisor reviews drafts and the policy may drift.}
  - {name: hierarchy_hard, max_steps: 15, description: A large claim reaches the manager and the policy drifts.}

# The look-ups are those of the default domain. /schema lists those of the domain in use.
action_space:
  type: ActionType
  values:
    - query_order_details
    - query_user_profile
    - respond
    - request_info
    - escalate
    - close
    - supervisor_approve
    - supervisor_reject
    - supervisor_feedback
    - supervisor_escalate
    - manager_override
    - manager_resolve
    - manager_send_back
    - pass

observation_space:
  active_role: support_agent | supervisor | manager
  ticket_id: string
  category: string
  priority: string
  subject: string
  conversation_history: list[{role, content}]
  customer_sentiment: float
  retrieved_data: object
  step: int
  max_steps: int
  is_done: bool
  supervisor_feedback: string | null
  manager_directive: string | null
  environment_event: string | null
  policy_context: string
  escalation_chain: list[string]
  hierarchy_state: object
  draft: object | null
  risk_note: string | null
  remedy_notice: string | null
  directives: list[{source, remedy}]
  prompt: string | null
  grammar: string | null

validation:
  reward:
    range: [0.0, 1.0]  # of final_score; a step's reward can be a penalty below 0
    oracle_tolerance: 0.0
    floor_margin: 0.5
  resources: {cpu: 1, memory_mb: 1024, disk_mb: 4096, episode_timeout_s: 900}
  capabilities:
    verifier: {kind: reward_channel}
  types:
    tags: [customer-support, multi-agent]
