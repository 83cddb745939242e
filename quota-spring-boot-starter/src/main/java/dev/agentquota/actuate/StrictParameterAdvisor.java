package dev.agentquota.actuate;

import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.springframework.boot.actuate.endpoint.EndpointId;
import org.springframework.boot.actuate.endpoint.OperationType;
import org.springframework.boot.actuate.endpoint.invoke.OperationInvoker;
import org.springframework.boot.actuate.endpoint.invoke.OperationInvokerAdvisor;
import org.springframework.boot.actuate.endpoint.invoke.OperationParameter;
import org.springframework.boot.actuate.endpoint.invoke.OperationParameters;
import org.springframework.boot.actuate.endpoint.web.WebEndpointResponse;

/**
 * Rejects a write or report request with an unknown or repeated parameter. Boot would ignore the former and join the
 * latter, so a misspelled {@code ttl} would make an override permanent.
 */
final class StrictParameterAdvisor implements OperationInvokerAdvisor {
    /** A client may send the quota's name in the body, but the path takes precedence. */
    private static final Set<String> IGNORED_PARAMETERS = Set.of("_csrf", "quota");

    @Override
    public OperationInvoker apply(
            EndpointId endpoint, OperationType type, OperationParameters parameters, OperationInvoker invoker) {
        boolean isReport = parameters.stream().anyMatch(parameter -> parameter.getType() == ReportFormat.class);
        if ((type == OperationType.READ && !isReport) || !endpoint.equals(EndpointId.of(QuotasEndpoint.ID))) {
            return invoker;
        }
        List<String> knownNames = parameters.stream()
                .filter(parameter -> parameter.getType() == String.class)
                .map(OperationParameter::getName)
                .toList();
        return context -> {
            for (Map.Entry<String, Object> argument : context.getArguments().entrySet()) {
                String name = argument.getKey();
                if (!knownNames.contains(name) && !IGNORED_PARAMETERS.contains(name)) {
                    return createBadRequest("Unknown parameter '" + name + "'. The parameters are "
                            + knownNames.stream()
                                    .filter(knownName -> !knownName.endsWith("InPath"))
                                    .toList());
                }
                if (argument.getValue() instanceof Collection) {
                    return createBadRequest("The parameter '" + name + "' is given more than once");
                }
            }
            return invoker.invoke(context);
        };
    }

    private static Object createBadRequest(String message) {
        return new EndpointResponses.ErrorResponse(message).withStatus(WebEndpointResponse.STATUS_BAD_REQUEST);
    }
}
