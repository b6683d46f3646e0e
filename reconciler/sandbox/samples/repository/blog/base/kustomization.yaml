resources:
  - blog.yaml
configMapGenerator:
  - name: pages
    literals:
      - index.html=Hello from the blog
