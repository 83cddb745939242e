/** The response to a refusal on both web stacks, and the detection of application handlers that may replace it. */
@Internal
@NullMarked
package dev.agentquota.web.refusal;

import dev.agentquota.support.Internal;
import org.jspecify.annotations.NullMarked;
