/**
 * Meters one HTTP exchange with a model, for any client: the request, the status, the headers and the response body.
 */
@NullMarked
package dev.agentquota.llm.internal.http;

import org.jspecify.annotations.NullMarked;
