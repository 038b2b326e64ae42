# The webhook fills in `webhooks`, with rules from its profiles and its own caBundle. As nothing is declared here,
# applying again changes nothing, and nothing is intercepted until the webhook has run.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: lowtide
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: lowtide
