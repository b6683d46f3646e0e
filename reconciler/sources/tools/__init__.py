"""The tools that turn a source into objects: directories, Jsonnet, Helm, Kustomize and plugins."""
