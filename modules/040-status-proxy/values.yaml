statusProxy:
  upstream: {service: addon-operator, port: 9650}
  image: nginx:1.28-alpine
