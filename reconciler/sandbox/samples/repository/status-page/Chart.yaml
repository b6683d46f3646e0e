apiVersion: v2
name: status-page
description: A page that says how the shop is doing
version: 1.0.0
