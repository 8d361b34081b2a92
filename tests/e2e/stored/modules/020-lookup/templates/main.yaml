{{- $live := lookup "v1" "Secret" .Release.Namespace "lookup" }}
apiVersion: v1
kind: Secret
metadata: {name: lookup}
data: {password: "{{ dig "data" "password" (randAlphaNum 20 | b64enc) $live }}"}
