package dev.agentquota.actuate;

import dev.agentquota.Caller;
import io.micrometer.common.KeyValue;
import io.micrometer.observation.Observation;
import io.micrometer.observation.ObservationHandler;

/**
 * Adds the run id to each span that starts within a run. The id is a high-cardinality value, so meters do not receive
 * it.
 */
final class RunIdObservationHandler implements ObservationHandler<Observation.Context> {

    static void addRunId(Observation.Context context) {
        String runId = Caller.current().run();
        if (runId != null) {
            context.addHighCardinalityKeyValue(KeyValue.of("agent.run", runId));
        }
    }

    @Override
    public void onStart(Observation.Context context) {
        addRunId(context);
    }

    @Override
    public boolean supportsContext(Observation.Context context) {
        return true;
    }
}
