/** The interceptors that run on each call, for each kind of return type. They perform no lookups at call time. */
@Internal
@NullMarked
package dev.agentquota.aop.intercept;

import dev.agentquota.support.Internal;
import org.jspecify.annotations.NullMarked;
