/** Read-only views of quotas, keys and runs. Internal: it may change in any release. */
@NullMarked
package dev.agentquota.internal.snapshot;

import org.jspecify.annotations.NullMarked;
