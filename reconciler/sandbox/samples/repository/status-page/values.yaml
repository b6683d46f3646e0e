image: nginx:1.27-alpine
replicas: 1
message: All is well
