package dev.agentquota.actuate;

import org.jspecify.annotations.Nullable;
import org.springframework.boot.actuate.endpoint.OperationResponseBody;
import org.springframework.boot.actuate.endpoint.annotation.ReadOperation;
import org.springframework.boot.actuate.endpoint.annotation.WriteOperation;
import org.springframework.boot.actuate.endpoint.jmx.annotation.EndpointJmxExtension;

/** The JMX operations whose signatures differ too much from their HTTP counterparts to be declared on the endpoint. */
@EndpointJmxExtension(endpoint = QuotasEndpoint.class)
class QuotasJmxExtension {
    private final QuotaOperations operations;

    QuotasJmxExtension(QuotaOperations operations) {
        this.operations = operations;
    }

    @ReadOperation
    OperationResponseBody spend(
            String quota, @Nullable String from, @Nullable String to, @Nullable String by, @Nullable String key) {
        return operations.createSpendReport(quota, from, to, by, key).toJsonBody();
    }

    @WriteOperation
    OperationResponseBody credit(String quota, String key, String amount, String id) {
        return operations.addCredit(QuotasEndpoint.JMX_AUTHOR, quota, key, amount, id);
    }
}
