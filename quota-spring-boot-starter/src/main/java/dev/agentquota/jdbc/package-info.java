/** Stores usage in the application's {@code DataSource} when {@code agent-quota.store} is {@code jdbc}. */
@NullMarked
package dev.agentquota.jdbc;

import org.jspecify.annotations.NullMarked;
