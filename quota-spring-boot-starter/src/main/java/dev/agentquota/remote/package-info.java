/** Configuration common to all shared stores. */
@Internal
@NullMarked
package dev.agentquota.remote;

import dev.agentquota.support.Internal;
import org.jspecify.annotations.NullMarked;
