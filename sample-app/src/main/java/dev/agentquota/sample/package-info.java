/** A helpdesk whose four agents work for paying customers. The quotas are in {@code application.yml}. */
@NullMarked
package dev.agentquota.sample;

import org.jspecify.annotations.NullMarked;
