# Eight intents of BANKING77 (Casanueva et al., PolyAI, 2020; CC-BY-4.0). Bring the file: env.tickets=FILE.
defaults: [support, _self_]
category_map:
  transaction_charged_twice: double_charge
  Refund_not_showing_up: missing_refund
  request_refund: wrong_item
  failed_transfer: upi_failure
  transfer_not_received_by_recipient: upi_failure
  card_payment_not_recognised: suspicious_activity
  passcode_forgotten: lockout
  unable_to_verify_identity: kyc_loop
