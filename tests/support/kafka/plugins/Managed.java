import java.nio.file.*;
import java.security.*;
import java.util.*;
import javax.security.auth.Subject;
import javax.security.auth.callback.CallbackHandler;
import javax.security.auth.spi.LoginModule;
import javax.security.sasl.*;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.common.errors.SaslAuthenticationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** What managed clusters do that a plain broker does not. */
public class Managed {
  /** A topic's name says whose rules hold for it. */
  public static class Policy implements CreateTopicPolicy {
    public void validate(RequestMetadata request) {
      request.configs().forEach((name, value) -> {
        boolean isSmall = name.equals("segment.bytes") && Long.parseLong(value) < 52_428_800;
        if (request.topic().startsWith("cloud-") && isSmall
            || request.topic().startsWith("serverless-") && name.startsWith("segment.")) {
          throw new PolicyViolationException(name + " may not be " + value);
        }
      });
    }

    public void configure(Map<String, ?> settings) {}

    public void close() {}
  }

  /** AWS_MSK_IAM. It knows one access key, and saves each signed request for the test to check. */
  public static class Iam implements LoginModule, SaslServerFactory, SaslServer {
    static {
      Security.addProvider(new Provider("iam", "1", "") {
        { put("SaslServerFactory.AWS_MSK_IAM", Iam.class.getName()); }
      });
    }

    private boolean isComplete;

    public byte[] evaluateResponse(byte[] request) throws SaslException {
      if (!new String(request).contains("\"ALICE/")) {
        throw new SaslAuthenticationException("Access denied");
      }
      try {
        Files.write(Files.createTempFile(Path.of("."), "iam-", ".json"), request);
      } catch (java.io.IOException error) {
        throw new SaslException("cannot save the request", error);
      }
      isComplete = true;
      return "{\"version\": \"2020_10_22\"}".getBytes();
    }

    public SaslServer createSaslServer(String m, String p, String s, Map<String, ?> o, CallbackHandler h) { return new Iam(); }
    public String[] getMechanismNames(Map<String, ?> options) { return new String[] {getMechanismName()}; }
    public String getMechanismName() { return "AWS_MSK_IAM"; }
    public String getAuthorizationID() { return "alice"; }
    public boolean isComplete() { return isComplete; }
    public Object getNegotiatedProperty(String name) { return null; }
    public byte[] unwrap(byte[] bytes, int start, int length) { return bytes; }
    public byte[] wrap(byte[] bytes, int start, int length) { return bytes; }
    public void dispose() {}
    public void initialize(Subject s, CallbackHandler h, Map<String, ?> shared, Map<String, ?> options) {}
    public boolean login() { return true; }
    public boolean commit() { return true; }
    public boolean abort() { return false; }
    public boolean logout() { return true; }
  }
}
