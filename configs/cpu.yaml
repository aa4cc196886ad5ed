# The defaults, spelled out. Copy this file to start your own.
nats:
  clip_retention_s: 300
  clip_store_mb: 1024
  alert_retention_days: 7
audio:
  channels: auto
screen:
  threads: 1
  batch_size: 16
track:
  false_alarm_budget: 0.005
  suspicion_budget: 0.05
  escalations_per_minute: 4
log:
  level: info
  format: text
