/**
 * The soak test. {@code LoadGenerator}, {@code RateLimitedOperations} and {@code ModelRequestLogger} run inside each
 * sample node. The rest runs in a separate process with only the JDK on its classpath: {@code SoakRunner} runs the
 * scenario and {@code SoakChecker} verifies its logs.
 */
@NullMarked
package dev.agentquota.soak;

import org.jspecify.annotations.NullMarked;
