/** SpEL in annotations: validated at startup, and evaluated over the arguments and result of an invocation. */
@Internal
@NullMarked
package dev.agentquota.aop.expression;

import dev.agentquota.support.Internal;
import org.jspecify.annotations.NullMarked;
