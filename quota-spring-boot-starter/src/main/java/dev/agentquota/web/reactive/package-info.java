/** Refusals and path rules on WebFlux. */
@Internal
@NullMarked
package dev.agentquota.web.reactive;

import dev.agentquota.support.Internal;
import org.jspecify.annotations.NullMarked;
