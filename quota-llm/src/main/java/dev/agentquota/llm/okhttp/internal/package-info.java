/** Support for the adapters whose clients use OkHttp. Internal: it may change in any release. */
@NullMarked
package dev.agentquota.llm.okhttp.internal;

import org.jspecify.annotations.NullMarked;
