# Your site's settings, which every process reads. Secrets belong in secrets/<role>.env.
extends: call-center # or broadcast
log:
  format: json
