# Give spring.datasource.url as well.
agent-quota:
  store: jdbc
  jdbc.initialize-schema: always

spring.sql.init.mode: always
