release:
  wait: true
  timeout: 30s
  rollback: true
