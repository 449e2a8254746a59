apiVersion: v2
name: taskraft
description: A clustered coordinator that makes MCP tool calls durable
type: application
version: 0.1.0
appVersion: 0.1.0
# Workers of type http need native sidecars.
kubeVersion: ">=1.29.0-0"
keywords: [mcp, tasks, raft]
annotations:
  artifacthub.io/license: Apache-2.0
