/** Meters an OkHttp client. */
@NullMarked
package dev.agentquota.llm.okhttp;

import org.jspecify.annotations.NullMarked;
