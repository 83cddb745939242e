/** Stores usage in a SQL database. The entry point is {@link dev.agentquota.store.jdbc.JdbcStore}. */
@NullMarked
package dev.agentquota.store.jdbc;

import org.jspecify.annotations.NullMarked;
