apiVersion: v2
name: bulkhead
description: A self-hosted SRE agent that can be trusted with production
type: application
version: 0.2.0
appVersion: 0.2.0
