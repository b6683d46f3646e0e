{{/* What go_syntax.py and go_chart.py include. A function's stand-in is given the list of its arguments. */}}

{{/* (list RECEIVER KEY...): the first key that a map lacks. Whatever else is wrong is left for Go to report. */}}
{{- define "missing" }}
  {{- $value := first . }}
  {{- range $key := rest . }}
    {{- if typeIs "map[string]string" $value }}
      {{- $found := false }}
      {{- range $name, $_ := $value }}{{ if eq $name $key }}{{ $found = true }}{{ end }}{{ end }}
      {{- if not $found }}{{ $key }}{{ end }}
      {{- break }}
    {{- end }}
    {{- if not (kindIs "map" $value) }}{{ break }}{{ end }}
    {{- if not (hasKey $value $key) }}{{ $key }}{{ break }}{{ end }}
    {{- $value = index $value $key }}
  {{- end }}
{{- end }}

{{- define "has" }}{{ if not (include "missing" .) }}yes{{ end }}{{ end }}

{{- define "mustHave" }}
  {{- if kindIs "invalid" (first .) }}{{ fail (printf "nil data; no entry for key %q" (index . 1)) }}{{ end }}
  {{- with include "missing" . }}{{ fail (printf "map has no entry for key %q" .) }}{{ end -}}
  yes
{{- end }}

{{/* (list FUNCTION ARGUMENTS): the only argument, which must be a string. */}}
{{- define "string" }}
  {{- $arguments := last . }}
  {{- if ne (len $arguments) 1 }}
    {{- fail (printf "wrong number of args for %s: want 1 got %d" (first .) (len $arguments)) }}
  {{- end }}
  {{- if not (typeIs "string" (first $arguments)) }}
    {{- fail (printf "wrong type for the argument of %s; expected string; got %T" (first .) (first $arguments)) }}
  {{- end }}
  {{- first $arguments }}
{{- end }}

{{- define "normalize" }}
  {{- regexReplaceAll "[^-a-z0-9.]" (list "normalize" . | include "string" | lower) "-" | trunc 253 | trimAll "-." }}
{{- end }}

{{- define "slugify" }}
  {{- $length := 50 }}{{ if gt (len .) 1 }}{{ $length = index . 0 }}{{ end }}
  {{- $byWord := true }}{{ if gt (len .) 2 }}{{ $byWord = index . 1 }}{{ end }}
  {{- $name := "" }}{{ if . }}{{ $name = last . }}{{ end }}
  {{- if ne (printf "%T %T %T" $length $byWord $name) "int bool string" }}
    {{- fail "error calling slugify: its arguments are an optional int, an optional bool, and a string" }}
  {{- end }}
  {{- $slug := list $name | include "normalize" }}
  {{- if not $byWord }}
    {{- if lt $length 0 }}{{ fail "error calling slugify: the length is negative" }}{{ end }}
    {{- $slug = trunc $length $slug }}
  {{- end }}
  {{- $slug = regexReplaceAll "[-.]+" $slug "-" | trimAll "-" }}
  {{- if and (gt $length 0) (gt (len $slug) $length) }}
    {{- $slug = regexReplaceAll "-[^-]*$" (trunc (int (add1 $length)) $slug) "" | trunc $length }}
  {{- end }}
  {{- $slug }}
{{- end }}

{{/* Helm's parsers return their errors as data. These three hand on a text that is fit to be parsed. */}}
{{- define "fromYaml" }}
  {{- $text := list "fromYaml" . | include "string" }}
  {{- with fromYaml $text }}{{ include "yamlError" (list "fromYaml" .Error) }}{{ end }}
  {{- $text }}
{{- end }}

{{- define "fromYamlArray" }}
  {{- $text := list "fromYamlArray" . | include "string" }}
  {{- with fromYamlArray $text }}{{ include "yamlError" (list "fromYamlArray" (first .)) }}{{ end }}
  {{- $text }}
{{- end }}

{{- define "yamlError" }}
  {{- $error := toString (last .) }}
  {{- if or (hasPrefix "error converting YAML to JSON: " $error) (hasPrefix "error unmarshaling JSON: " $error) }}
    {{- fail (printf "error calling %s: %s" (first .) $error) }}
  {{- end }}
{{- end }}

{{/* Sprig's gives nil for bad JSON, which alone makes both of Helm's parsers say the same. */}}
{{- define "fromJson" }}
  {{- $text := list "fromJson" . | include "string" }}
  {{- $error := (fromJson $text).Error }}
  {{- if and $error (deepEqual (list $error) (fromJsonArray $text)) }}null{{ else }}{{ $text }}{{ end }}
{{- end }}

{{/* (list TEMPLATE PARAMETERS TEMPLATES): another template whose result depends on whether this one ran first. */}}
{{- define "affected" }}
  {{- $own := index . 0 }}{{ $before := index . 1 }}{{ $after := deepCopy $before }}
  {{- $_ := include $own $after }}
  {{- if not (deepEqual $before $after) }}
    {{- range $other, $mutates := omit (index . 2) $own }}
      {{- $old := include $other (or (and $mutates (deepCopy $before)) $before) }}
      {{- $new := include $other (or (and $mutates (deepCopy $after)) $after) }}
      {{- if ne $old $new }}{{ $other }}{{ break }}{{ end }}
    {{- end }}
  {{- end }}
{{- end }}

{{/* Gives the parameters the Go types that JSON cannot. Only a chart's annotations are a map[string]string. */}}
{{- define "retype" }}
  {{- range .data.typed }}
    {{- $parent := index $.data.params (int .set) }}
    {{- range initial .path }}{{ $parent = index $parent . }}{{ end }}
    {{- $key := last .path }}
    {{- if .chart }}
      {{- $_ := set $parent $key (index $.charts .chart).Chart.Annotations }}
    {{- else }}
      {{- $_ := set $parent $key (toStrings (index $parent $key)) }}
    {{- end }}
  {{- end }}
{{- end }}
