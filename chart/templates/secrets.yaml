{{- /* The master key and the certificates are made once. Later revisions read them back from the cluster. */}}
{{- if .Values.generateSecrets }}
{{- $name := print "bulkhead-" .Release.Name }}
{{- $namespace := .Release.Namespace }}
{{- if not (lookup "v1" "Namespace" "" "kube-system") }}
  {{- fail "Helm cannot see the cluster, as under `helm template` or Argo CD, so each run would replace the agent's keys. Set generateSecrets=false." }}
{{- end }}

{{- $secrets := dict }}
{{- range $suffix := list "master" "proxy" "sandbox" "tls" }}
  {{- $found := dict }}
  {{- range $key, $value := (lookup "v1" "Secret" $namespace (print $name "-" $suffix)).data }}
    {{- $_ := set $found $key (b64dec $value) }}
  {{- end }}
  {{- $_ := set $secrets $suffix $found }}
{{- end }}

{{- if not $secrets.master }}
  {{- if or $secrets.proxy (lookup "v1" "PersistentVolumeClaim" $namespace (printf "state-%s-0" $name)) }}
    {{- fail (printf "The Secret %s-master is missing, and a new key would not open this agent's data. Put it back. To start afresh, uninstall the release and delete the claim state-%s-0." $name $name) }}
  {{- end }}
  {{- $_ := set $secrets "master" (dict "agent" (randBytes 32 | sha256sum | trunc 16) "master.key" (randBytes 32 | sha256sum)) }}
{{- end }}
{{- $agent := $secrets.master.agent }}
{{- $master := get $secrets.master "master.key" | trim }}
{{- if or (not $agent) (lt (len $master) 32) }}
  {{- fail (printf "The Secret %s-master needs the keys `agent` and `master.key`. Put it back as it was." $name) }}
{{- end }}

{{- /* Helm's certificates serve clients and servers alike, so each end has its own CA. No CA's key is saved. */}}
{{- if not (and $secrets.proxy $secrets.sandbox) }}
  {{- range $end, $other := dict "proxy" "sandbox" "sandbox" "proxy" }}
    {{- $ca := genCAWithKey (printf "Bulkhead %s %s" $end $agent) 730 (genPrivateKey "ecdsa") }}
    {{- $host := print $end ".bulkhead.internal" }}
    {{- $own := genSignedCertWithKey $host nil (list $host) 730 $ca (genPrivateKey "ecdsa") }}
    {{- $_ := set (get $secrets $end) "link.pem" (print $own.Cert $own.Key) }}
    {{- $_ := set (get $secrets $other) "link-ca.pem" $ca.Cert }}
  {{- end }}
{{- end }}
{{- if not $secrets.tls }}
  {{- $ca := genCAWithKey (print "Bulkhead gateway " $agent) 730 (genPrivateKey "ecdsa") }}
  {{- $service := print $name "." $namespace }}
  {{- $hosts := list $name $service (print $service ".svc") (print $service ".svc.cluster.local") "localhost" }}
  {{- $own := genSignedCertWithKey $name (list "127.0.0.1") $hosts 730 $ca (genPrivateKey "ecdsa") }}
  {{- $_ := set $secrets "tls" (dict "tls.crt" $own.Cert "tls.key" $own.Key "ca.crt" $ca.Cert) }}
{{- end }}

{{- $derived := dict }}
{{- range list "store runtime" "store proxy" "store identity" "blobs" "owner token" "check" }}
  {{- $_ := set $derived . (include "bulkhead.derive" (dict "agent" $agent "master" $master "purpose" .)) }}
{{- end }}
{{- $token := print "bh_" (get $derived "owner token") }}
{{- $more := dict "proxy" dict "identity" (dict "local_token" $token) "runtime" (dict "blob_key" $derived.blobs "previous_blob_key" nil) }}
{{- range $part, $keys := $more }}
  {{- $_ := set $keys "agent" $agent }}
  {{- $_ := set $keys "key" (get $derived (print "store " $part)) }}
  {{- $_ := set $keys "previous_key" nil }}
  {{- $_ := set $secrets $part (set (get $secrets $part | default dict) "keys.json" (toJson $keys)) }}
{{- end }}
{{- /* On a host this is state/agent.json. With it, `bulkhead backup` and `key rotate` can open a copy of the volume. */}}
{{- $stamp := dict "format" 1 "started" true "id" $agent "key_check" $derived.check }}
{{- $_ := set $secrets "owner" (dict "token" $token "agent.json" (toJson $stamp)) }}

{{- range $suffix, $files := $secrets }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-{{ $suffix }}
  namespace: {{ quote $namespace }}
  labels:
    app.kubernetes.io/name: bulkhead
    app.kubernetes.io/instance: {{ $name }}
{{- if eq $suffix "master" }}
  annotations:
    # The volume outlasts the release, so its key must too.
    helm.sh/resource-policy: keep
immutable: true
{{- end }}
data:
{{- range $key, $text := $files }}
  {{ $key }}: {{ b64enc $text | quote }}
{{- end }}
{{- end }}
{{- else }}
  {{- $marks := dig "metadata" "annotations" dict (lookup "v1" "Secret" .Release.Namespace (printf "bulkhead-%s-proxy" .Release.Name)) }}
  {{- if and (hasKey $marks "meta.helm.sh/release-name") (ne (get $marks "helm.sh/resource-policy") "keep") }}
    {{- fail (printf "Helm made this agent's Secrets, and would now delete them. First run: kubectl -n %s annotate secret -l app.kubernetes.io/instance=bulkhead-%s helm.sh/resource-policy=keep" .Release.Namespace .Release.Name) }}
  {{- end }}
{{- end }}
