databaseChangeLog:
  - changeSet:
      id: agent-quota-1
      author: shop
      changes:
        - sqlFile:
            path: dev/agentquota/store/jdbc/schema-h2.sql
