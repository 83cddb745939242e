/** Integrates the interceptors with Spring's security, caching, transactions, retries and executors. */
@Internal
@NullMarked
package dev.agentquota.aop.proxy;

import dev.agentquota.support.Internal;
import org.jspecify.annotations.NullMarked;
