package dev.agentquota.actuate;

import java.util.List;
import org.jspecify.annotations.Nullable;
import org.springframework.aot.hint.BindingReflectionHintsRegistrar;
import org.springframework.aot.hint.RuntimeHints;
import org.springframework.aot.hint.RuntimeHintsRegistrar;

/** Registers the endpoint's response types and the dashboard's resources for a native image. */
final class ActuatorHints implements RuntimeHintsRegistrar {
    @Override
    public void registerHints(RuntimeHints hints, @Nullable ClassLoader classLoader) {
        new BindingReflectionHintsRegistrar()
                .registerReflectionHints(
                        hints.reflection(),
                        EndpointResponses.AllQuotas.class,
                        EndpointResponses.ErrorResponse.class,
                        EndpointResponses.CreditResponse.class,
                        SpendReportWriter.JsonBody.class,
                        RecordsPageWriter.RecordsBody.class,
                        SpendSummary.class,
                        DecisionsResponse.class,
                        ReportFormat.class,
                        Dashboard.Setup.class);
        for (String extension : List.of("html", "css", "js")) {
            hints.resources().registerPattern("dev/agentquota/actuate/*." + extension);
        }
    }
}
