/** Meters the requests that Spring's HTTP clients send to models. */
@NullMarked
package dev.agentquota.ai.http;

import org.jspecify.annotations.NullMarked;
