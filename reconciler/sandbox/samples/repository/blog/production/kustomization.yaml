resources:
  - ../base
images:
  - name: nginx
    newTag: 1.27-alpine
replicas:
  - name: blog
    count: 2
