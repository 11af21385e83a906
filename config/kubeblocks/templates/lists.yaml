apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "addon.versioned" (list . "lists") | nindent 2 }}
data:
  lists.json: |
    {{- .Files.Get "files/lists.json.tpl" | trim | nindent 4 }}
