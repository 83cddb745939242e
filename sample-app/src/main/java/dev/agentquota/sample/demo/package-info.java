/**
 * Demo infrastructure: a simulated provider, traffic, incidents and statistics. A real application needs none of it.
 */
@NullMarked
package dev.agentquota.sample.demo;

import org.jspecify.annotations.NullMarked;
