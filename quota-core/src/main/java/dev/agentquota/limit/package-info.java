/** The limit grammar and algorithms. They take the time as a parameter, and do not depend on threads or quotas. */
@NullMarked
package dev.agentquota.limit;

import org.jspecify.annotations.NullMarked;
