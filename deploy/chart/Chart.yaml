apiVersion: v2
name: lockstep
description: A GitOps controller for Argo CD's Applications
type: application
version: 0.1.0
appVersion: 0.1.0
