/** Path rules for both web stacks: rule matching, caller identification and rate limit headers. */
@Internal
@NullMarked
package dev.agentquota.web.rule;

import dev.agentquota.support.Internal;
import org.jspecify.annotations.NullMarked;
