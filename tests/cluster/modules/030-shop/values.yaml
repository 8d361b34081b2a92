shop:
  script: sleep infinity
  migration: "true"
