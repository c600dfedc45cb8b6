# Helm 4 takes a post-renderer only as a plugin. This one runs the csiward on PATH:
#   helm plugin install deploy/helm-plugin
#   helm upgrade --install NAME CHART --post-renderer csiward --post-renderer-args=--image=IMAGE
apiVersion: v1
type: postrenderer/v1
name: csiward
version: 1.0.0
runtime: subprocess
runtimeConfig:
  platformCommand:
    - command: csiward
      args: [inject]
