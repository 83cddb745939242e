/** A simulated inference server, for the replay, the tests and the demo. */
@NullMarked
package dev.agentquota.simulator;

import org.jspecify.annotations.NullMarked;
