/** The API classes' internal fields, and the thread-local call context. Internal: it may change in any release. */
@NullMarked
package dev.agentquota.internal.call;

import org.jspecify.annotations.NullMarked;
