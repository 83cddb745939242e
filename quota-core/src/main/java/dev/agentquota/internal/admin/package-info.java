/** Administrative changes to running quotas, and their audit log. Internal: it may change in any release. */
@NullMarked
package dev.agentquota.internal.admin;

import org.jspecify.annotations.NullMarked;
